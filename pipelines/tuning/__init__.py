"""The search behind `pipelines.tune`.

strategy --point--> space --settings that fit--> training --result--> study --> files
"""
